"""Two Nameko services, of which one answers calls and the other hears its events."""

from nameko.events import EventDispatcher, event_handler
from nameko.rpc import rpc

heard = []


class Orders:
    name = "orders"
    dispatch = EventDispatcher()

    @rpc
    def place(self, item):
        if not item:
            raise ValueError("an order needs an item")
        self.dispatch("placed", item)
        return f"placed {item}"


class Audit:
    name = "audit"

    @event_handler("orders", "placed")
    def note(self, item):
        heard.append(item)

    @rpc
    def heard(self):
        return heard
