"""What one request, and all of them together, may ask for. docs/server.md lists these."""

BODY_BYTES = 8 << 20
BODY_MARKS = 1 << 18  # commas and opening brackets. Parsing takes time for each, and holds every thread meanwhile
HEAD_BYTES = 64 << 10  # that are kept while waiting for the rest of the headers
INPUTS = 2048  # of a task
TEXTS = 256  # prompts times n
SAMPLES = 128
RIVALS = 20
TOOLS = 128
LABELS = 256
TEMPLATE = 1024  # characters of it, and of each label, which are all tokenised at once
PIXELS = 1 << 26  # of an image
LARGE_IMAGE, LARGE_TEXT = 1 << 22, 1 << 17  # pixels and characters that take some 50 MB to read
SCORES = 1 << 21  # of echoed tokens or filled masks in one reply, with their alternatives
MESSAGES = 8192
QUEUE = 512  # requests under way for one model, unless told otherwise
SPARE_CONNECTIONS = 2048  # beyond what the models' queues hold
TASK_THREADS = 32  # for each model; further tasks wait for one
STALL = 60.0  # seconds that a client may take to send or to read its next bytes
DRAIN = 30  # seconds that requests have to finish in, after a signal
