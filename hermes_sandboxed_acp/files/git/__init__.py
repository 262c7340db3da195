"""What the host knows and does about the git repositories in a workspace.

A repository is a program as much as it is data: its config and hooks name commands that git runs.
Its config can hold tokens too. So the package keeps two invariants:

- The container never gets the real git directory, only a private one with an allowlisted config,
  no hooks, and a history without the hidden files (G1, G3).
- The host's git never acts on a repository whose config the agent could have written (G4).

They stop an agent that sets `core.fsmonitor` and waits for us to run `git status`, and one that
writes a `.git` file which points at another of the user's repositories to have it shared.

Start at `private.py`, `intake.py` and `host_update.py`. The work goes through the groups in order:

    What goes in
    history.py              the user's objects without the hidden files
      history_rules.py        which paths are hidden
      history_search.py       finds their blobs
      history_source.py       reads the user's objects
      history_store.py        packs the rest, and keeps that between runs
      history_folder.py       fills one private directory's object folder
      history_filters.py      lists the contents of LFS and other filtered files
    public_versions.py      the committed fixtures and environment files that are not hidden
    settings.py             the config, ignore and attribute files inside
      settings_reader.py      reads the host's config without starting git
      settings_ignores.py     stands in for an ignore file that the agent may not read
    environment.py          settings that go in as variables

    Where the agent works
    private.py              a run's private directories, from start to end
      private_directory.py    one of them: `follow` brings the host's state, `take` gets the work
      private_merge.py        writes the user's moves beside the agent's
      private_operation.py    shows the user's unfinished merge
      private_checkout.py     keeps git inside away from masks and read-only files
      private_refs.py         writes refs and the stash in git's formats
      private_files.py        writes a file there without following a link
      private_home.py         what our state holds for one directory
      private_pool.py         lends directories to one run at a time

    What comes out
    intake.py               checks the agent's work, and makes an update of what passes
      intake_source.py        reports the hooks, config and refs that never come back
      borrowed_objects.py     lets git read the agent's objects outside the agent's folder
      intake_objects.py       quarantines them, within bounds
      intake_commits.py       lists the new commits and their changes
      intake_judge.py         refuses or flags each change
      intake_selection.py     chooses the refs, stash and index entries that come back
      intake_report.py        words the refusals and the moves
    private_delivery.py     takes work through the checks to the host
      private_guarded.py      updates hidden and protected files after a switch
      private_versions.py     tells the user's versions of those from an agent's
      private_submodules.py   clears up after a submodule that was cloned inside
      private_leftovers.py    deals with the work of a run that is over
      private_report.py       what the user and the agent are told
    host_update.py          the only writer of the real git directory
      host_update_plan.py     decides what can be made beside the user's own moves
      host_update_lock.py     holds `index.lock` so that a kill does not leave it
      host_update_writer.py   the steps, each of them whole

    Used by all
    launcher.py             the only place where git is started
    repositories.py         finds git directories, and the files that git obeys
    update.py               a repository's state, and the difference between two
    reading.py              reads that state, through ref_files.py and index_file.py
    index_edit.py           makes a new index from a trusted one
    trees.py                compares trees, within bounds
"""
