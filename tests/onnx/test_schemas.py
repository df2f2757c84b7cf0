"""What progopt keeps of the standard so as not to load it, against the installed onnx."""

import numpy as np
import pytest
from onnx import TensorProto, defs, helper

from progopt.optimizers.onnx.model import schemas
from progopt.optimizers.onnx.model.records import encode_plain
from progopt.optimizers.onnx.model.types import DTYPES, code_of


@pytest.mark.parametrize("opset", schemas.TABLED_OPSETS)
def test_the_table_of_signatures_is_that_of_onnx(opset):
    for name in {"NoSuchOp", *(schema.name for schema in defs.get_all_schemas())}:
        row, tabled = schemas.row_of(name, opset), schemas.signature.__wrapped__(name, opset)
        assert (tabled and vars(tabled)) == (row and vars(schemas.Signature(name, row))), name


@pytest.mark.parametrize("opset", [6, 13, defs.onnx_opset_version()])
def test_a_signature_says_what_the_schema_says(opset):
    gemm = schemas.signature("Gemm", opset)
    assert gemm.schema.since_version == defs.get_schema("Gemm", opset).since_version
    assert gemm.required_inputs == [True, True, opset < 11]
    assert gemm.defaults["transB"] == 0
    assert gemm.input_types[0] >> TensorProto.FLOAT & 1
    assert not gemm.input_types[0] >> TensorProto.BOOL & 1


def test_dtypes_are_those_of_onnx():
    assert dict(DTYPES) == {code: helper.tensor_dtype_to_np_dtype(code) for code in helper.get_all_tensor_dtypes()}
    assert all(code_of(dtype) == code for code, dtype in DTYPES.items())
    assert DTYPES.get(TensorProto.UNDEFINED) is DTYPES.get(999) is None


@pytest.mark.parametrize("value", [-1, True, np.int64(2), 1e-5, (1, 0), [2], (1, 0.5), "text"], ids=repr)
def test_attributes_are_written_as_onnx_writes_them(value):
    assert encode_plain("name", value) == helper.make_attribute("name", value)
