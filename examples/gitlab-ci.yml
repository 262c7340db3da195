# The pipeline of a project of its own, which only maintainers can change. Start it with MERGE_REQUEST and PROMPT.
# A merge request's own .gitlab-ci.yml is its author's to edit, so it cannot carry the policy.
#
# CI/CD variables, protected and masked:
#   PACKAGE           what pip is to install, such as git+https://gitlab.example/tools/hermes-sandboxed-acp@COMMIT
#   TARGET_READ_URL   the target project's address with a read-only token; environment scope `agent`
#   GEMINI_API_KEY    environment scope `agent`
#   TARGET_PUSH_URL   its address with a token that can write; environment scope `push`
stages: [agent, push]

workflow:
  rules:
    - if: $MERGE_REQUEST =~ /^[0-9]+$/

variables:
  # The target's .acp-sandbox.yaml as its default branch has it. The merge request's copy never counts.
  ACP_SANDBOX_PROJECT_FILE: /tmp/base-project-file.yaml

.keep-project-file: &keep-project-file |
  if git -C target cat-file -e FETCH_HEAD:.acp-sandbox.yaml 2> /dev/null; then
    git -C target cat-file blob FETCH_HEAD:.acp-sandbox.yaml
  fi > "$ACP_SANDBOX_PROJECT_FILE"

default:
  image: python:3.13
  before_script:
    - python -I -m pip install --quiet "$PACKAGE"
    - git init --quiet target

agent:
  stage: agent
  environment: agent
  services: [{name: "docker:dind", alias: docker}]
  variables:
    DOCKER_HOST: tcp://docker:2376
    DOCKER_TLS_CERTDIR: /certs
    DOCKER_TLS_VERIFY: "1"
    DOCKER_CERT_PATH: /certs/client
  script:
    - git -C target fetch --quiet "$TARGET_READ_URL" HEAD
    - *keep-project-file
    - git -C target fetch --quiet "$TARGET_READ_URL" "refs/merge-requests/$MERGE_REQUEST/head"
    - git -C target checkout --quiet --detach FETCH_HEAD
    - git -C target rev-parse HEAD > commit.txt
    - printf '%s' "$PROMPT" | acp-sandbox run --json --agent gemini --mode review --workspace target - > result.json
    - acp-sandbox diff --workspace target --if-any > agent.patch
  artifacts:
    paths: [agent.patch, commit.txt, result.json]

push:
  stage: push
  environment: push
  script:
    - git -C target fetch --quiet "$TARGET_PUSH_URL" HEAD
    - *keep-project-file
    - git -C target fetch --quiet "$TARGET_PUSH_URL" "$(cat commit.txt)"
    - git -C target checkout --quiet --detach FETCH_HEAD
    - acp-sandbox apply --workspace target --patch agent.patch
    - git -C target add --all
    - if git -C target diff --cached --quiet; then exit 0; fi
    - git -C target -c user.name='Sandboxed agent' -c user.email=agent@ci.example commit --quiet -m "Apply the agent's patch"
    - git -C target push --quiet -o ci.skip "$TARGET_PUSH_URL" "HEAD:refs/heads/agent/mr-$MERGE_REQUEST-$CI_PIPELINE_ID"
