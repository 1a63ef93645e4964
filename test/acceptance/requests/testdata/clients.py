"""Runs the client that the first argument names against the server that the second does."""
import asyncio
import ssl
import sys
import urllib.request

client, server = sys.argv[1:]

if client == "urllib":
    assert sys.version_info >= (3, 13) and ssl.create_default_context().verify_flags & ssl.VERIFY_X509_STRICT
    print(urllib.request.urlopen(f"https://{server}/v1/hello").read().decode())

if client == "events":
    # The server sends no more until it hears that the last event has arrived.
    for line in urllib.request.urlopen(f"https://{server}/v1/events"):
        if line.strip():
            print(line.decode().strip(), end=" ")
            urllib.request.urlopen(f"https://{server}/v1/next").read()

if client == "websocket":
    from websockets.asyncio.client import connect  # the threaded client races on its TLS socket

    async def talk():
        async with connect(f"wss://{server}/v1/socket") as socket:
            for word in ["first", "second"]:
                await socket.send(word)
                print(await socket.recv(), end=" ")

    asyncio.run(talk())

if client == "grpc":
    import grpc

    channel = grpc.secure_channel(server, grpc.ssl_channel_credentials())
    print(channel.unary_unary("/grpc.health.v1.Health/Check")(b"").hex(), end=" ")
    print(next(channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")).hex(), end=" ")
    for method, request in [("/grpc.health.v1.Health/Check", b"\x0a\x01x"), ("/other.Service/Call", b"")]:
        try:
            channel.unary_unary(method)(request)
        except grpc.RpcError as error:
            print(error.code().name, end=" ")
