"""Why gradwire refuses the operators of the default domain that it has no way to run."""

REASONS = {
    "Strings and encoded images": "ImageDecoder RegexFullMatch StringConcat StringNormalizer "
    "StringSplit TfIdfVectorizer",
    "Sequences": "SequenceErase SequenceMap",
    "Optionals": "Optional OptionalGetElement OptionalHasElement",
    "Signals": "DFT MelWeightMatrix STFT",
    "Integer arithmetic on quantized tensors": "ConvInteger DequantizePacked "
    "DynamicQuantizeLinear MatMulInteger Pack QLinearConv QLinearMatMul Unpack",
}
REFUSED = {name: reason for reason, names in REASONS.items() for name in names.split()}
