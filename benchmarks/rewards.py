"""A reward that costs no time, so that a step's speed is the trainer's alone."""


def varied(prompt, reply):
    return len(set(reply.split())) / 100
