"""What a program in the sandbox may say to the user's terminal, under `exec --tty` (G4).

A terminal is a program on the host that obeys its output. It can be told to set the clipboard, to
open a link, or to type an answer, which the user's shell then takes for a command.

The invariant is that the terminal gets only printable text, a few controls, and whole sequences
that are on a list. So it is never left in the middle of a sequence, and its own parser cannot come
to another reading than ours.

    allowed.py         the list, and why each entry is harmless
    output_filter.py   cuts the output into text and sequences, and applies the list
    modes.py           what the program has switched on, and how to switch it off again
    keys.py            the one key that the program cannot take from us
"""
