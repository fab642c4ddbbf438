"""The files of examples/, moved to namespaces that no other test uses."""

import re

from tests.support.process import ROOT


def example(path, names):
    text = (ROOT / "examples" / path).read_text()
    return re.sub(rf"(?<![-\w])({'|'.join(names)})(?![-\w])", lambda found: names[found[0]], text)
