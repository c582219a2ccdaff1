"""scikit-llm's dynamic few-shot classifier. `peers.py` runs this in the peer's own environment.

Its embeddings come from TF-IDF in this process, which spares it a request a row.
"""

import json
import sys
import time
from contextlib import redirect_stdout

import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from skllm.config import SKLLMConfig
from skllm.models.gpt.classification.few_shot import DynamicFewShotGPTClassifier

train_file, test_file, label, url = sys.argv[1:]
train, test = pd.read_csv(train_file), pd.read_csv(test_file)
train = train[train.groupby(label).title.transform("size") >= 3]  # it needs three rows a class
SKLLMConfig.set_gpt_key("unused")
SKLLMConfig.set_gpt_url(url)
vectorizer = make_pipeline(
    TfidfVectorizer(max_features=384), FunctionTransformer(lambda matrix: matrix.toarray())
)
speeds = {}
with redirect_stdout(sys.stderr):
    clf = DynamicFewShotGPTClassifier(model="custom_url::scripted", vectorizer=vectorizer)
    clf.fit(train.title, train[label])
    for workers, rows in ((1, 20), (64, 320)):
        start = time.perf_counter()
        clf.predict(test.title[:rows], num_workers=workers)
        speeds[workers] = rows / (time.perf_counter() - start)
print(json.dumps(speeds))
