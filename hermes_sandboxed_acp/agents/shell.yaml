description: Runs the prompt as a shell script, to show what an agent would see. Needs no account.
tested: all of it, in CI
build: {dockerfile: images/Dockerfile.base}
command: [python3, -I, -S, ~/.shell-agent.py]
bundled_files: {.shell-agent.py: shell_agent.py}
briefing: false
bare_prompt: true
