"""The command group, and the mapping from exceptions to messages and exit codes."""

import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from itertools import pairwise, takewhile
from string.templatelib import Template
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup

import pusu
from pusu.cli import stderr, stdout
from pusu.cli.help import iterate_help_lines, restore_option_help, restore_usage_error
from pusu.cli.options import add_language_option, expand_read_options
from pusu.cli.training import expand_training_flags
from pusu.errors import OptionError, PusuError
from pusu.messages import Message
from pusu.translation import LANGUAGES, get_language, set_language, translate_message

# Command name -> the module of pusu.cli.commands that defines `run_<name>`. These modules import the library with
# `lazy import`, so that --help loads neither Numba nor Arrow.
COMMANDS = {
    "train": "train",
    "predict": "predict",
    "evaluate": "evaluate",
    "audit": "audit",
    "explain": "explain",
    "inspect": "inspect",
    "learn": "update",
    "forget": "update",
    "merge": "update",
    "relabel": "relabel",
    "compact": "update",
    "keywords": "keywords",
    "posterior": "posterior",
    "report": "report",
    "serve": "serve",
}

# These options accept several NAME=VALUE arguments after one flag.
_VARIADIC_OPTIONS = {"posterior": ("--prior", "--likelihood"), "explain": ("--set",)}

_EXIT_FAILURE, _EXIT_USAGE = 1, 2


_DESCRIPTION = Message(
    "Naive Bayes for real files: text in any language, numbers and categories in one model.\n\n\b\n"
    "  pusu train tickets.csv --target team\n"
    "  pusu predict model.pusu new.csv -o routed.csv\n"
    "  pusu evaluate model.pusu checked.csv"
)


def _collect_sections(command: Any, ctx: Any) -> dict[str, list[tuple[str, str]]]:
    """{title: [(name, help)]}, for the arguments, options and subcommands of `command`."""
    sections: dict[str, list[tuple[str, str]]] = {}
    for param in command.get_params(ctx):
        if isinstance(param, TyperArgument):
            sections.setdefault(Message("Arguments"), []).append((str(param.metavar), Message(param.help or "")))
        elif record := param.get_help_record(ctx):
            title = getattr(param, "rich_help_panel", None) or Message("Options")
            sections.setdefault(title, []).append((record[0], restore_option_help(param, record[1])))
    for name, subcommand in getattr(command, "commands", {}).items():
        summary = translate_message(Message(subcommand.help)).partition("\n")[0]
        sections.setdefault(Message("Commands"), []).append((name, summary))
    return sections


class _TranslatedHelp:
    def format_help(self: Any, ctx: Any, formatter: Any) -> None:
        if get_language() == "en":
            super().format_help(ctx, formatter)  # type: ignore[misc]
            return
        usage = " ".join([ctx.command_path, *self.collect_usage_pieces(ctx)])
        formatter.write("\n".join(iterate_help_lines(usage, self.help, _collect_sections(self, ctx), formatter.width)))


class _CommandGroup(_TranslatedHelp, TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # the consumer closed the pipe, as `head` does
            return 0


class _Command(_TranslatedHelp, TyperCommand):
    """Adds unstyled help in sections, and variadic options."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [param for param in self.params if isinstance(param, TyperArgument)]
        return [*(f"{arg.metavar}" if arg.required else f"[{arg.metavar}]" for arg in arguments), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, records in _collect_sections(self, ctx).items():
            with formatter.section(title):
                formatter.write_dl(records)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        variadic, expanded = _VARIADIC_OPTIONS.get(str(self.name), ()), list[str]()
        for arg in args:
            if len(expanded) > 1 and expanded[-2] in variadic and "=" in arg and not arg.startswith("--"):
                expanded.append(expanded[-2])
            expanded.append(arg)
        return super().parse_args(ctx, expanded)


def _print_version(requested: bool) -> None:
    if requested:
        stdout.write_text(f"pusu {pusu.__version__}\n")
        raise typer.Exit


def _accept_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """The options act through their callbacks."""


def build_group(names: Sequence[str] = tuple(COMMANDS)) -> Any:
    """The command group, with only the commands in `names`."""
    settings = {"help_option_names": ["-h", "--help"]}
    app = typer.Typer(cls=_CommandGroup, rich_markup_mode=None, context_settings=settings)
    app.callback(help=_DESCRIPTION)(add_language_option(_accept_global_options))
    for name in names:
        function = getattr(import_module(f"pusu.cli.commands.{COMMANDS[name]}"), f"run_{name}")
        app.command(name, cls=_Command)(add_language_option(expand_read_options(expand_training_flags(function))))
    return typer.main.get_command(app)


def _find_language(argv: Sequence[str]) -> str | None:
    """The last valid value of --language."""
    words = [word for arg in argv for word in (arg.split("=", 1) if arg.startswith("--language=") else [arg])]
    pairs = pairwise(takewhile(lambda word: word != "--", words))
    return next(reversed([value for flag, value in pairs if flag == "--language" and value in LANGUAGES]), None)


def run_command(args: Sequence[str] | None) -> int:
    """Run `args` (`sys.argv[1:]` if None) and return the exit code."""
    argv = sys.argv[1:] if args is None else args
    set_language(_find_language(argv))
    try:
        group = build_group(argv[:1]) if argv and argv[0] in COMMANDS else build_group()
        with stderr.announce_compilation(), stderr.print_warnings():
            return group.main(args if argv else ["--help"], "pusu", standalone_mode=False) or 0
    except typer.TyperException as error:
        command = getattr(getattr(error, "ctx", None), "command_path", "pusu")
        return _report_error(t"{restore_usage_error(error.format_message())}\nSee {command} --help.", error.exit_code)
    except PusuError as error:
        return _report_error(error, _EXIT_USAGE if isinstance(error, OptionError) else _EXIT_FAILURE)
    except MemoryError:
        return _report_error(t"there is not enough memory.\nTry --jobs 1, or train with --ngrams 1 or fewer columns.")
    except BrokenPipeError:
        return 0
    except OSError as error:
        location = f"{error.filename}: " if error.filename else ""
        return _report_error(f"{location}{error.strerror or error}.")
    except KeyboardInterrupt, typer.Abort:
        return 128 + signal.SIGINT
    finally:
        set_language(None)


def _report_error(message: Template | str | PusuError, exit_code: int = _EXIT_FAILURE) -> int:
    stderr.print_notice(message, "error")
    return exit_code
