"""The HTTP interface: OpenAI's routes, and one for each other task, over any number of models."""

from uwaga.server.app import create_app
from uwaga.server.catalogue import Catalogue
from uwaga.server.guard import Access
from uwaga.server.listening import Server, listen

__all__ = ["Access", "Catalogue", "Server", "create_app", "listen"]
