import itertools

import numpy as np
from helpers import make_labeled_rows
from hypothesis import given
from hypothesis import strategies as st

from spamsift.text.near_duplicates import compute_sketches, group_near_duplicates, match_sketches


def compute_cosine_similarity(*texts):
    left, right = ({text[start : start + 4] for start in range(len(text) - 3)} for text in texts)
    return len(left & right) / (len(left) * len(right)) ** 0.5


def test_groups_match_pairwise_comparison():
    texts = [text for _, text in make_labeled_rows(100, 0)]
    texts += [f"hey {text[:-3]}" for text in texts[:50]]
    group_ids = group_near_duplicates(texts)
    similar_pairs = [
        (left, right)
        for left, right in itertools.combinations(range(150), 2)
        if compute_cosine_similarity(texts[left], texts[right]) >= 0.7
    ]
    assert len(similar_pairs) >= 45
    assert all(group_ids[left] == group_ids[right] for left, right in similar_pairs)
    assert len(set(group_ids)) >= 150 - len(similar_pairs)


def test_sketches_match_pairwise_comparison():
    references = [text for _, text in make_labeled_rows(300, 0)]
    queries = [f'"{text}"' for text in references[:50]]
    queries += [f"hey {text[:-5]}" for text in references[50:150]]
    queries += [text for _, text in make_labeled_rows(200, 50, seed=1)]
    is_match = match_sketches(compute_sketches(queries), compute_sketches(references))
    max_similarities = np.array(
        [max(compute_cosine_similarity(query, text) for text in references) for query in queries]
    )
    assert is_match[max_similarities >= 0.75].all()
    assert not is_match[max_similarities < 0.5].any()
    assert min((max_similarities >= 0.75).sum(), (max_similarities < 0.5).sum()) > 100


@given(st.lists(st.text(max_size=8), min_size=1))
def test_equal_texts_have_same_group_id(texts):
    group_ids = group_near_duplicates(texts * 2).tolist()
    assert group_ids[: len(texts)] == group_ids[len(texts) :]
