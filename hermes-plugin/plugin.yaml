name: sandboxed-acp
kind: model-provider
version: 0.1.0
description: ACP coding agents in a locked container, as model providers
python_runtime: external
