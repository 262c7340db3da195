"""The decisions that the sandbox rests on, as pure functions.

Each takes plain values and returns a verdict with its rule or reason. Other packages gather the
facts and enforce the verdict.

The invariant is that nothing here does I/O, and that each decision is written once. It can thus be
tested without a container, and every front, mode and engine gets the same answer. That stops the
attack of looking for the one path on which a second copy of a rule has drifted.

Start with the folder for the guarantee that you are checking:

    files/      which paths are hidden or protected, and which changes the host may run (G1, G4)
    network/    which connections and requests may go out (G2, G3)
    secrets/    what a secret looks like, and how it is masked (G1, G3)
    commands/   which commands and tool calls may run unasked (G4)
    terminal/   which escape sequences reach the user's terminal (G4)

`bounded_json.py` parses JSON from a container without letting it exhaust memory (G5).
"""
