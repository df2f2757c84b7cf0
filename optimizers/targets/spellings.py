"""Ways to use an op that some runtimes refuse or miscompute, though they have the op. `lacks` holds them."""

import enum


class Spelling(enum.StrEnum):
    OPS_ON_CONSTANTS = "an op whose operands are all constant"
    UNREAD_INPUT = "an input that no op reads"

    INTEGER_ARITHMETIC = "arithmetic on integers or truth values"
    CAST_INTEGER_INPUT = "a Cast of an integer input"
    COMPUTED_INDICES = "a Gather whose indices are not an input's own"
    NAN_GUARD = "IsNaN of a Softmax"
    QUANTIZED_ACTIVATION = "QuantizeLinear followed by DequantizeLinear"
    QUANTIZED_WEIGHT = "DequantizeLinear of a constant"

    HIGH_RANK = "a tensor of more than four axes"
    BROADCAST_BATCH = "broadcasting along a first axis of size 1"
    RESHAPED_BATCH = "a Reshape that drops one of two leading axes of size 1"
    INDEX_LIST = "a Gather with constant indices"
    STRIDED_SLICE = "a Slice with a step"
    SEVERAL_NEW_AXES = "an Unsqueeze of several axes at once"
    IMPLIED_ATTRIBUTES = "a Pad, Slice or Split that leaves a default out, or a lookup that states its axis"
    SHAPED_NUMBER = "arithmetic with a constant of one element that is no scalar"
    BARE_RECURRENCE = "a recurrent layer without the ops that PyTorch writes behind it"
    BARE_RECURRENT_OPERANDS = "a recurrent layer that leaves operands out"
    MIRRORED_SEQUENCE = "a Pad that reflects or repeats, of another tensor than an image"
    BLOCKS_BEFORE_CHANNELS = "a DepthToSpace in the mode DCR"
    SLOPES_ACROSS_CHANNELS = "a PRelu whose slopes lie along another axis than the channels"
    OVERHANGING_POOL = "an AveragePool whose window is larger than its input"
    PADDED_AVERAGE = "an AveragePool that pads"
    UNEVENLY_PADDED_SEQUENCE = "a Conv along one axis that pads its ends unequally"
    POWER_OF_NEGATIVES = "a Pow whose base may be negative, other than a square"
    GEMM_OF_ACTIVATIONS = "a Gemm whose second operand is computed"
    NORM_OF_SEQUENCES = "an InstanceNormalization of three axes"
    HARD_SIGMOID_GATE = "a HardSigmoid that gates another tensor"
    TABLE_ADDED_TO_PRODUCT = "a MatMul plus a constant of several rows"

    # A runtime that works out every size as a formula fails where it cannot prove what holds at run time.
    UNNAMED_SIZE = "a free size of an input that has no name"
    UNPROVED_CONCAT = "a Concat of tensors whose sizes are equal only for some inputs"
    FLATTENED_FREE_SIZES = "a Flatten of several free sizes"
    UNPROVED_RESHAPE = "a Reshape that needs free sizes multiplied out or divided"
    BROADCASTING_AND = "an And that broadcasts free sizes"
    CONSTANT_OF_FREE_SIZE = "a constant that is cut or repeated to a free size"
    RESIZE_TO_FREE_SIZE = "a Resize to sizes that are free"
    INTEGER_CUMSUM = "a CumSum of what was cast to int64"
