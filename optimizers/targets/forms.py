"""Spellings that some tool handles worse than the source's, though it has all the ops. Each comment says which."""

import enum


class Form(enum.StrEnum):
    FUSED_ATTENTION = "an Attention op in place of MatMul, Softmax and MatMul"  # onnxruntime refuses empty inputs.
    # onnxruntime's int4 quantizer skips it, and ncnn misreads one whose rows were a batch of sequences.
    GEMM_FOR_MATMUL = "a Gemm in place of a MatMul"
    BOOL_TABLE = "a constant of truth values"  # OpenCV 4 refuses it.
    MULTI_AXIS_UNSQUEEZE = "an Unsqueeze of several axes"  # OpenCV 4 refuses it.
    # Core ML's neural networks have only one of the two, so either way its partitions can multiply.
    SWAPPED_VIEW = "an Unsqueeze in place of a Reshape, or the reverse"
    GATHER_FOR_SLICE = "a Gather in place of a Slice"  # Core ML's programs lack it.
    GATHERED_HEADS = "a Gather that repeats heads"  # ncnn computes it wrongly.
    MERGED_CONVOLUTIONS = "one Conv and a Split in place of several"  # The Split is a copy, and breaks blocked layouts.
    WIDE_BIAS = "a MatMul plus a constant that is no row"  # OpenCV 5 computes it wrongly.
    RESHAPED_RECURRENCE = "a recurrent layer's result in another shape than PyTorch gives it"  # ncnn refuses it.
    OMITTED_STATE = "a recurrent layer without its initial state"  # OpenCV 4 and tract refuse it.
    LOPSIDED_GROUP_NORM = "a spelled-out group norm that changes the rank"  # OpenCV 5 and ncnn refuse it.
    LOPSIDED_PIXEL_SHUFFLE = "a spelled-out pixel shuffle that begins or ends in no image"  # ncnn refuses it.
    SLOPES_OFF_CHANNELS = "a PRelu whose slopes vary along another axis than the second"  # OpenCV and ncnn misread it.
    PADDED_AVERAGE = "an AveragePool that counts its padding"  # OpenCV 4 leaves it out, and ncnn refuses some.
    # OpenCV 4 refuses the first, and computes the second wrongly.
    UNUSUAL_PADDING = "a Conv that pads one axis unevenly, or a grouped one that pads less than it dilates"
    WIDE_GEMM_BIAS = "a Gemm that adds something else than a constant row"  # ncnn refuses it.
    RESPELLED_ROTATION = "a rotary embedding without its Slices and Neg"  # OpenVINO no longer fuses it.
    RESPELLED_RMS_NORM = "an RMS norm without its reciprocal and gain"  # onnxruntime's optimizer no longer fuses it.
    RESPELLED_BERT = "BERT's attention or embedding in another spelling"  # The same.
    TRANSPOSED_WEIGHT = "a MatMul with the Transpose of a weight"  # onnxruntime's int8 quantizer skips it.
    SHARED_QUANTIZATION = "one scale or zero point for several quantizers"  # OpenVINO fuses fewer of them.
    HALF_MASK = "an attention mask within float16's range"  # It costs an op in each layer, which only --fp16 repays.
    SUM_BEFORE_NORM = "a Sum in place of the Add before a layer norm"  # Optimizers no longer fuse the two.


# As is every op outside the standard domain.
ON_REQUEST = frozenset([Form.FUSED_ATTENTION, Form.HALF_MASK, Form.SUM_BEFORE_NORM])
