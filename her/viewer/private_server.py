"""A viser server that only its own page, opened on this machine or through an ssh tunnel, can talk to."""

import functools
import re
from http import HTTPStatus
from typing import Any

import viser
import websockets.asyncio.server
from viser import _messages

from her.user_code.patching import replaced

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")  # a tunnel may use any port


def private_server(port: int) -> viser.ViserServer:
    # viser has no option for either of these.
    serve = functools.partial(websockets.asyncio.server.serve, process_response=_refuse_strangers)
    with replaced(websockets.asyncio.server, "serve", serve):
        server = viser.ViserServer(host="127.0.0.1", port=port, label="her", verbose=False)
    # Hiding the share button is not enough: any client could still ask for a public tunnel.
    server._websock_server.unregister_handler(_messages.ShareUrlRequest)
    server.gui.configure_theme(show_share_button=False, show_logo=False)

    @server.on_client_connect
    async def hide_software_warning(client: viser.ClientHandle) -> None:
        """It would cover a corner of the picture for good, and the meshes are light enough to draw in software."""
        client._websock_connection.queue_message(_messages.RemoveNotificationMessage("webgl-software-rendering"))

    return server


def _refuse_strangers(connection: Any, request: Any, response: Any) -> Any:
    """A browser lets any web page open a WebSocket to 127.0.0.1, and names that page in the Origin header."""
    host = ",".join(request.headers.get_all("Host"))
    local = _LOOPBACK.fullmatch(host)  # another site's name can be made to resolve to 127.0.0.1
    own_page = all(origin == f"http://{host}" for origin in request.headers.get_all("Origin"))
    # A query string can point viser's page at another server, whose scripts it would then run as its own.
    if local and own_page and "?" not in request.path:
        return response
    return connection.respond(HTTPStatus.FORBIDDEN, "her view serves only http://127.0.0.1:PORT, as it printed it.\n")
