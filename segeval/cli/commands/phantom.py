from segeval.cli.declare import Command
from segeval.options.phantom import PhantomOptions


def phantom(options: PhantomOptions) -> None:
    """Make a synthetic cohort with known answers.

    OUT gets ref/, pred/ and truth.csv. The predictions equal the references, but for the errors asked for.
    """
    from segeval.api.phantom import run_phantom
    from segeval.output.console import show
    from segeval.output.terminal.studies import phantom_text

    result = run_phantom(options)
    if not options.quiet:
        show(phantom_text(result.tables))


command = Command(
    PhantomOptions,
    phantom,
    examples=(
        "segeval phantom -o phantom --shift 2 --miss 0.2 --false-positives 1",
        "segeval phantom -o ct --cases 4 --shape 512,512,600 --spacing 0.8,0.8,1 --lesion-ml 50,200 --ragged 2",
        "segeval phantom -o sweep --sweep --spacing 1,1,1 --shape 160,192,160",
    ),
)
