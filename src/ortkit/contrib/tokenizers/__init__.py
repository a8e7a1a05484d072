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
"""The tokenizers and their decoders.

Their extras, and their differences from onnxruntime-extensions:

- `WordpieceTokenizer`: Rows may be empty. Splits that do not run from 0 to the number of strings
  are an error.
- `BertTokenizerDecoder`: A span outside the ids is an error. A byte-order mark before the
  vocabulary is ignored.
- `BertTokenizer`, `HfBertTokenizer`: One output is enough. Offsets follow truncation, and start at
  0 for each text of a pair. A byte-order mark before the vocabulary is ignored.
- `GPT2Tokenizer`, `RobertaTokenizer`, `CLIPTokenizer`, `SpmTokenizer` (extra `tokenizers`): Offsets
  are padded with zeros, cut with their row, and run on across a special token in the text. Text
  that is not UTF-8, or needs a piece that the vocabulary lacks, is an error. Letters from recent
  Unicode versions count as letters. `padding_length` is at most 2²⁴.
- `HfJsonTokenizer` (extra `tokenizers`): It differs as `GPT2Tokenizer` does. A Unigram piece such
  as `▁27,` is not mistaken for the byte `<0x27>`, which upstream does to T5's punctuation; nor does
  a real `<0xNN>` piece stand for its byte. Asking Unigram for a mask or offsets fails the load, as
  does `MarianTokenizer`.
- `BpeDecoder`: Several rows give a string each.
- `SentencepieceTokenizer`, `SentencepieceDecoder` (extra `sentencepiece`): No difference.
- `TrieTokenizer`, `TrieDetokenizer`: A byte outside the vocabulary is an error. The vocabulary may
  have blank lines, and `\\x` takes two digits, as in Python. Ids of any rank from 1 are decoded.
- `BlingFireSentenceBreaker` (extra `blingfire`): Runs in a child process, so that a damaged model
  is an error and not a crash. Takes up to 512 MiB of text.
"""
publish_ops(__name__, *OPS)
