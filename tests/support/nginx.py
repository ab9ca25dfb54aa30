"""A real reverse proxy on loopback, which strips /ml and caches every response that it may."""

import socket
import subprocess
import time
from contextlib import contextmanager

from tests.support.programs import find_program

NGINX_CONFIG = """
daemon off; master_process off; pid nginx.pid; user root;
events {}
http {
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    proxy_cache_path cache keys_zone=all:1m;
    server {
        listen 127.0.0.1:%(port)d;
        location /ml/ {
            proxy_pass %(upstream)s/;
            proxy_set_header Host $http_host;
            proxy_cache all;
            proxy_cache_valid any 1h;
            proxy_set_header X-Request-ID nginx-$request_id;
        }
    }
}
"""


@contextmanager
def run_nginx(directory, upstream):
    """Yield the URL at which nginx serves the URL `upstream`."""
    program = find_program("nginx", "/usr/sbin/nginx")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    (directory / "nginx.conf").write_text(NGINX_CONFIG % {"port": port, "upstream": upstream})
    with subprocess.Popen([program, "-p", directory, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            while not (directory / "nginx.pid").exists():  # It is written after the port is bound.
                assert nginx.poll() is None
                time.sleep(0.01)
            yield f"http://127.0.0.1:{port}/ml"
        finally:
            nginx.terminate()
