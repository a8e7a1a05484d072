"""The Tokenizer family, under both `ai.onnx.contrib` and `com.microsoft.extensions`."""

from ortkit.contrib.tokenizers import bpe, bpe_decoder, hf_json, sentencepiece
from ortkit.contrib.tokenizers.basic import BasicTokenizer
from ortkit.contrib.tokenizers.bert import BertTokenizer, HfBertTokenizer
from ortkit.contrib.tokenizers.bert_decoder import BertTokenizerDecoder
from ortkit.contrib.tokenizers.sentences import BlingFireSentenceBreaker
from ortkit.contrib.tokenizers.trie import TrieDetokenizer, TrieTokenizer
from ortkit.contrib.tokenizers.wordpiece import WordpieceTokenizer

__all__ = ["OPS"]

OPS = (
    BasicTokenizer,
    BertTokenizer,
    HfBertTokenizer,
    BertTokenizerDecoder,
    WordpieceTokenizer,
    TrieTokenizer,
    TrieDetokenizer,
    BlingFireSentenceBreaker,
    *bpe.OPS,
    *hf_json.OPS,
    *bpe_decoder.OPS,
    *sentencepiece.OPS,
)
