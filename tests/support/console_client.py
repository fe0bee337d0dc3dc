"""A client of the API that logs in as the console does."""

from api_client import HTTP_PORT, Api
from stomp_clients import HOST, WAIT

ROOT = f"http://{HOST}:{HTTP_PORT}"


class Console(Api):
    """Asks as the console's page does."""

    def __init__(self):
        super().__init__(user=None)

    def fetch(self, verb, path, **options):
        return self.http.request(verb, ROOT + path, timeout=WAIT, **options)

    def log_in(self, username="guest", password="guest", prefix="", **options):
        form = {"username": username, "password": password}
        response = self.fetch("POST", f"{prefix}/session", data=form, **options)
        if response.ok:
            self.http.headers["X-CSRF-Token"] = response.json()["token"]
        return response

    def is_logged_in(self):
        response = self.request("GET", "whoami")
        assert response.ok or response.json()["error"] == "no_session"
        return response.ok
