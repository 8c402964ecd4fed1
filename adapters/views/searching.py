"""Finding a run by the words that a person types."""

from collections.abc import Mapping, Sequence


def run_matches(words: Sequence[str], name: str, tags: Mapping[str, str]) -> bool:
    """Each word must be in its name or tags, ignoring case. `name=value` must be a whole tag.

    A value may have spaces. So `customer=7` finds neither customer 72 nor customer 7 Eleven.
    """
    pairs = [" ".join(f"{key}={value}".casefold().split()) for key, value in tags.items()]
    rest, name = f" {' '.join(words)} ", name.casefold()
    for each in sorted(pairs, key=len, reverse=True):
        rest = rest.replace(f" {each} ", " ")
    return all(
        word in name or ("=" not in word[:-1] and any(word in each for each in pairs))
        for word in rest.split()
    )
