"""Files and archives for the tests of inputs, from their contents by name."""

import io
import json
import tarfile
import zipfile
from pathlib import Path

import pyarrow
import pyarrow.parquet


def rows(*texts):
    return "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()


def parquet(*texts):
    pyarrow.parquet.write_table(pyarrow.table({"text": texts}), output := io.BytesIO())
    return output.getvalue()


def state(*names):
    """The index that `datasets` saves beside these Arrow files."""
    return json.dumps({"_data_files": [{"filename": name} for name in names]}).encode()


def zstd(data):
    return pyarrow.compress(data, "zstd", asbytes=True)


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def tar(members, mode="w"):
    with tarfile.open(fileobj=(output := io.BytesIO()), mode=mode) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return output.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(output := io.BytesIO(), "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return output.getvalue()


def lay_out(folder, files):
    for name, data in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(data)
    return str(folder)
