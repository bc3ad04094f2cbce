"""Topics in generated text, by cosine similarity on sparse tf-idf rows."""

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from kmeansjit import kmeans

rng = np.random.default_rng(0)
themes = ["oven flour dough bake yeast", "goal match coach league score", "orbit rocket launch moon probe"]
filler = "the a new big today report after with people time"
documents = [" ".join(rng.choice(f"{themes[i % 3]} {filler}".split(), 30)) for i in range(600)]

vectorizer = TfidfVectorizer()
result = kmeans(vectorizer.fit_transform(documents), 3, metric="cosine", random_state=0)
for size, center in zip(result.sizes, result.centers, strict=True):
    print(size, "documents:", *sorted(vectorizer.get_feature_names_out()[center.argsort()[-5:]]))
