"""pusu posterior."""

from typing import Annotated

from typer import Option

from pusu.cli.options import Json, parse_probabilities
from pusu.cli.stdout import Span, print_json, print_line, print_table
lazy from pusu.probability import posterior


def run_posterior(
    prior: Annotated[list[str], Option("--prior", metavar="NAME=P...", help="Each hypothesis's probability.")],
    likelihood: Annotated[
        list[str], Option("--likelihood", metavar="NAME=P...", help="The observation's probability under each.")
    ],
    as_json: Json = False,
) -> None:
    """Apply Bayes' rule to probabilities that you give.

    Write each as 0.3, 3/10 or 30%.

    \b
      pusu posterior --prior rain=0.3 dry=0.7 --likelihood rain=0.7 dry=0.2
    """
    result = posterior(parse_probabilities("--prior", prior), parse_probabilities("--likelihood", likelihood))
    if as_json:
        print_json(result.to_json())
        return
    columns = (result.prior, result.likelihood, result.joint)
    rows: list[list[Span]] = [
        [name, *(f"{column[name]:.6g}" for column in columns), (f"{probability:.6g}", "bold")]
        for name, probability in result.probabilities.items()
    ]
    print_table([t"hypothesis", t"prior", t"likelihood", t"joint", t"posterior"], rows, "<>>>>")
    print_line()
    evidence = f"{result.evidence:.6g}"
    print_line(t"The evidence, the sum of the joint probabilities, is {evidence:bold}.")
