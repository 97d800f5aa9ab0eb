"""Times every command and public function against a reference or a lower bound. Needs Linux.

    python -m benchmarks.suite --out DIRECTORY [--only PATTERN] [--sizes small usual large]

Each case runs on seeded inputs at three sizes; `large` is ten times `usual`. DIRECTORY receives
`suite.json` after each measurement, and `suite.md` at the end. Rerunning the command resumes.
"""
