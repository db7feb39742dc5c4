"""Why gradwire refuses the operators of the default domain that it has no way to run."""

REASONS = {
    "Loops and recurrent layers": "GRU LSTM LinearAttention Loop RNN Scan",
    "Strings and encoded images": "ImageDecoder RegexFullMatch StringConcat StringNormalizer "
    "StringSplit TfIdfVectorizer",
    "Sequences": "ConcatFromSequence SequenceConstruct SequenceEmpty SequenceErase "
    "SequenceInsert SequenceLength SequenceMap",
    "Optionals": "Optional OptionalGetElement OptionalHasElement",
    "Signals": "DFT MelWeightMatrix STFT",
    "Integer arithmetic on quantized tensors": "ConvInteger DequantizePacked "
    "DynamicQuantizeLinear MatMulInteger Pack QLinearConv QLinearMatMul Unpack",
}
REFUSED = {name: reason for reason, names in REASONS.items() for name in names.split()}
