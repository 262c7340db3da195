# Lets an agent work on a pull request that you do not trust, once a maintainer has labelled it `agent`.
# Copy to .github/workflows/. Replace OWNER and `main` below with the action's repository and a full commit hash.
name: Agent

# This trigger takes the workflow, and so the policy, from your default branch and not from the pull request.
on:
  pull_request_target:
    types: [labeled]

permissions: {}

jobs:
  agent:
    if: github.event.label.name == 'agent'
    runs-on: ubuntu-latest
    timeout-minutes: 45
    permissions:
      contents: read
    outputs:
      changed: ${{ steps.agent.outputs.changed }}
    steps:
      # Add no step here that builds, tests or caches the checkout: its code may run only in the sandbox.
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          persist-credentials: false
          fetch-depth: 0
          allow-unsafe-pr-checkout: true
      - id: agent
        uses: OWNER/hermes-sandboxed-acp@main
        env:
          GEMINI_API_KEY: ${{ secrets.GEMINI_API_KEY }}
        with:
          agent: gemini
          prompt: |
            Fix what is wrong with this pull request. Its title is: ${{ github.event.pull_request.title }}
          # The team's .acp-sandbox.yaml as the base branch has it. The pull request's copy never counts.
          base-project-file: true
          policy: |
            limits: {memory: 4g}
      - if: steps.agent.outputs.changed == 'true'
        uses: actions/upload-artifact@v4
        with:
          name: agent-patch
          path: ${{ steps.agent.outputs.patch }}

  # Has the token that can write, and runs none of the pull request's code and no agent.
  push:
    needs: agent
    if: needs.agent.outputs.changed == 'true'
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          fetch-depth: 0
          allow-unsafe-pr-checkout: true
      - uses: actions/download-artifact@v4
        with:
          name: agent-patch
          path: ${{ runner.temp }}/patch
      - uses: OWNER/hermes-sandboxed-acp/action/apply@main
        with:
          patch: ${{ runner.temp }}/patch/agent.patch
          base-project-file: true
      - name: Push to a branch of its own
        env:
          BRANCH: agent/pr-${{ github.event.pull_request.number }}-${{ github.run_id }}
        run: |
          git add --all
          if git diff --cached --quiet; then exit 0; fi
          git -c core.hooksPath=/dev/null -c user.name='Sandboxed agent' -c user.email=agent@ci.example \
            commit --quiet --message "Apply the agent's patch"
          git -c core.hooksPath=/dev/null push --quiet origin "HEAD:refs/heads/$BRANCH"
