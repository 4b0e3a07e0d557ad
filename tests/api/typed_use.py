"""Never run: `mypy` checks it, as it would a user's script. An ignore that is not needed is an error too."""

import segeval


def use() -> None:
    segeval.evaluate("ref", "pred", tolerance=2).summary.to_csv()
    segeval.score([[1]], [[1]], spacing=(1, 1), tolerance=[1, 2.5])
    segeval.compare({"a": "results/a", "b": "results/b"})
    segeval.evaluate("ref", "pred", tolerence=2)  # type: ignore[call-arg]
    segeval.evaluate("ref", "pred", missing="never")  # type: ignore[arg-type]
