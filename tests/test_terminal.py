import io
import sys

from relnet_jax import progress, terminal

NAME = "a\x1b]0;title\x07\x9b\r[red]é.jpg"
ESCAPED_NAME = r"a\x1b]0;title\x07\x9b\x0d[red]é.jpg"


def test_stdout_is_escaped_only_inside_the_context(capsys):
    with terminal.escape_stdout():
        print(NAME, "\tnext")
    print("\x1b")
    assert capsys.readouterr().out == f"{ESCAPED_NAME} \tnext\n\x1b\n"


def test_notices_and_progress_titles_are_escaped(capsys):
    progress.print_notice(NAME)
    assert list(progress.track_progress([1], NAME, total=1)) == [1]
    assert capsys.readouterr().err.count(ESCAPED_NAME) == 2


def test_output_under_a_progress_bar_on_a_terminal_is_escaped(monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: True
    monkeypatch.setattr(sys, "stdout", stream)
    monkeypatch.setattr(progress, "_CONSOLE", progress.Console(file=stream, force_terminal=True))
    for _ in progress.track_progress([1], "title", total=1):
        print("a\x1b[31mb")
    assert r"a\x1b[31mb" in stream.getvalue()


def test_error_messages_are_escaped(run_failing, tmp_path):
    assert ESCAPED_NAME in run_failing(
        "export", tmp_path / NAME, "--out", tmp_path / "m.safetensors"
    )
    assert ESCAPED_NAME in run_failing("demo", NAME)
