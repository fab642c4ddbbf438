"""`plan`: who would gain or lose access if some manifests were applied. It only reads.

documents.py parses the files, and keeps each value's line for error messages. manifests.py picks the objects that bear
on access, and has schemas.py check them against the CRDs. forecast.py then reads each namespace that they could
affect, lays the manifests over what it read, and asks the worker's own `decide` what would follow.

Start with forecast.py.
"""
