"""A result is verified as a user opens it: from its own files."""

from tests.files.helpers import copy, put
from tests.formats.test_onnx_spellings import split
from tests.verify.models import verify


def test_sizes_that_shape_inference_reads(tmp_path):
    source = put(tmp_path / "m.onnx", split())
    assert verify(source, copy(source, tmp_path / "n.onnx", external_data=True)[0]).status == "passed"
    all_external = put(tmp_path / "o.onnx", split(), "o.data")
    verdict = verify(source, all_external)
    assert verdict.status == "failed"
    assert "files do not load" in verdict.reason
    assert verify(all_external, all_external).status == "passed"  # It is no worse than its source.
