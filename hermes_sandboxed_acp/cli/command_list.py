"""Every subcommand, as `--help` and the shell's completion list it.

The summaries are here, and not taken from the commands, so that listing them imports none.
"""

import click

GROUPS = {
    "Work in the sandbox": {
        "run": "Run one turn of an agent.",
        "exec": "Run any command, a shell or an agent's own interface.",
        "serve": "Be the agent, sandboxed, for an editor.",
    },
    "See, keep or take back the work": {
        "log": "Show what happened in a run.",
        "diff": "Show what a run has changed.",
        "undo": "Take back a turn that was made in direct mode.",
        "reviews": "List the pending reviews.",
        "apply": "Write a pending review into the project, with its commits.",
        "discard": "Drop a pending review.",
    },
    "Decide what agents may do": {
        "policy": "Show the policy that a run here would get.",
        "allow": "Let agents in this workspace reach a host, from now on.",
        "init": "Write a policy for the project, which its team can share.",
        "trust": "Accept the project's policy as it now stands.",
    },
    "Set up": {
        "agents": "List the agents, with their images, keys and logins.",
        "doctor": "Check the set-up, and test the fence from inside.",
        "login": "Sign in to an agent with a subscription.",
        "models": "List the models that an agent offers.",
        "build": "Build an agent's image.",
        "install-hermes": "Register the sandboxed providers with Hermes.",
    },
    "Tidy up": {
        "ps": "List the sandboxes on the engine.",
        "prune": "Remove orphaned sandboxes and expired state.",
    },
}
SUMMARIES = {name: summary for group in GROUPS.values() for name, summary in group.items()}


def write_groups(formatter: click.HelpFormatter) -> None:
    width = max(map(len, SUMMARIES))  # One width lines up the summaries of all groups.
    for heading, group in GROUPS.items():
        with formatter.section(heading):
            formatter.write_dl([(name.ljust(width), summary) for name, summary in group.items()])
