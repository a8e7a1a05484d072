"""The Tokenizer family, under both `ai.onnx.contrib` and `com.microsoft.extensions`."""

from ortkit.contrib._kernels import publish_ops
from ortkit.contrib.tokenizers import bert, bpe, hf_json, sentencepiece, sentences, trie

__all__ = ["OPS"]

OPS = (
    bert.BasicTokenizer,
    bert.BertTokenizer,
    bert.HfBertTokenizer,
    bert.BertTokenizerDecoder,
    bert.WordpieceTokenizer,
    trie.TrieTokenizer,
    trie.TrieDetokenizer,
    sentences.BlingFireSentenceBreaker,
    bpe.GPT2Tokenizer,
    bpe.RobertaTokenizer,
    bpe.CLIPTokenizer,
    bpe.SpmTokenizer,
    hf_json.HfJsonTokenizer,
    bpe.BpeDecoder,
    sentencepiece.SentencepieceTokenizer,
    sentencepiece.SentencepieceDecoder,
)
"""The tokenizers and their decoders."""
publish_ops(__name__, *OPS)
