from segeval.run.folder import ResultFolder


def write_report(folder: ResultFolder, tables: object, options: object) -> None:
    raise NotImplementedError
