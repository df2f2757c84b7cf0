"""The words of ONNX patterns. Arithmetic is written with Python's operators."""

from progopt.optimizers.onnx.model.op_sets import NORMS, REDUCTIONS, VIEWS
from progopt.optimizers.pattern import Ops, Var

X, Y = Var("x"), Var("y")

Abs = Ops("Abs")
And = Ops("And")
Cast = Ops("Cast")
Concat = Ops("Concat")
Erf = Ops("Erf")
Exp = Ops("Exp")
Expand = Ops("Expand")
HardSigmoid = Ops("HardSigmoid")
IsNaN = Ops("IsNaN")
Log = Ops("Log")
MatMul = Ops("MatMul")
Max = Ops("Max")
Min = Ops("Min")
Not = Ops("Not")
Pow = Ops("Pow")
Reciprocal = Ops("Reciprocal")
ReduceMax = Ops("ReduceMax")
ReduceSum = Ops("ReduceSum")
Relu = Ops("Relu")
Reshape = Ops("Reshape")
Sigmoid = Ops("Sigmoid")
Softmax = Ops("Softmax")
Softplus = Ops("Softplus")
Sqrt = Ops("Sqrt")
Tanh = Ops("Tanh")
Transpose = Ops("Transpose")
Where = Ops("Where")

Norm = Ops(*NORMS)
Reduce = Ops(*REDUCTIONS)
View = Ops(*VIEWS)
