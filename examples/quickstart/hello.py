from e2b import Sandbox

with Sandbox.create("quickstart") as box:
    box.files.write("note.txt", "Hello from E2B's SDK, in a sandbox on your own fleet")
    print(box.commands.run("cat note.txt; echo; uname -a").stdout, end="")
