import sys

from codegen import ROOT, builders, numpy_table, onnx_table, protos, reference


def main(check: bool) -> None:
    manual, operators = ROOT / "docs" / "onnx.md", ROOT / "docs" / "onnx-operators.md"
    files = {
        manual: onnx_table.manual(manual.read_text()),
        operators: onnx_table.operators_page(operators.read_text()),
        **protos.files(ROOT / "protos" / "gradwire" / "v1"),
        ROOT / "client" / "gradwire" / "_graph" / "builders.py": builders.module(),
        ROOT / "docs" / "op-reference.md": reference.page(),
        ROOT / "docs" / "numpy.md": numpy_table.page(),
    }
    stale = [path for path, text in files.items() if not path.exists() or path.read_text() != text]
    if check and stale:
        sys.exit(f"run `make protos`: {', '.join(path.name for path in stale)} would change")
    for path in stale:
        path.write_text(files[path])


if __name__ == "__main__":
    main(check=sys.argv[1:] == ["--check"])
