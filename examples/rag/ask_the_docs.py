"""Answers a question from Quire's own manual, with LangChain and one server for all three models:

quire serve HuggingFaceTB/SmolLM2-360M-Instruct \\
  sentence-transformers/all-MiniLM-L6-v2 cross-encoder/ms-marco-MiniLM-L6-v2
pip install --requirement examples/rag/requirements.txt
python examples/rag/ask_the_docs.py "Which flag keeps the cache on disk across restarts?"
"""

import argparse
from pathlib import Path

import cohere
from langchain_cohere import CohereRerank
from langchain_core.documents import Document
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from langchain_text_splitters import MarkdownTextSplitter
from pydantic import SecretStr

CHAT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
DOCS = Path(__file__).resolve().parents[2] / "docs"
PROMPT = ChatPromptTemplate([("user", "{passages}\n\nAnswer from the text above, in one sentence: {question}")])


def read_passages() -> list[Document]:
    pages = [
        Document(page.read_text(encoding="utf-8"), metadata={"source": page.relative_to(DOCS).as_posix()})
        for page in sorted(DOCS.rglob("*.md"))
    ]
    return MarkdownTextSplitter(chunk_size=500, chunk_overlap=50).split_documents(pages)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("question")
    parser.add_argument("--url", default="http://localhost:8000")
    parser.add_argument("--api-key", default="none")
    arguments = parser.parse_args()
    question, base_url, key = arguments.question, arguments.url + "/v1", SecretStr(arguments.api_key)

    # By default LangChain sends the token ids of OpenAI's tokenizer, which are not this model's.
    embedder = OpenAIEmbeddings(
        model=EMBEDDER,
        base_url=base_url,
        api_key=key,
        check_embedding_ctx_length=False,
        model_kwargs={"extra_body": {"truncate": True}},
    )
    reranker = CohereRerank(client=cohere.ClientV2(arguments.api_key, base_url=arguments.url), model=RERANKER, top_n=3)
    chat = ChatOpenAI(model=CHAT_MODEL, base_url=base_url, api_key=key, temperature=0, max_completion_tokens=100)

    index = InMemoryVectorStore.from_documents(read_passages(), embedder)
    best = reranker.compress_documents(index.similarity_search(question, k=20), question)
    passages = "\n\n".join(passage.page_content for passage in reversed(best))
    print((PROMPT | chat | StrOutputParser()).invoke({"passages": passages, "question": question}))
    for passage in best:
        print(f"  {passage.metadata['relevance_score']:.3f} {passage.metadata['source']}")


if __name__ == "__main__":
    main()
