FROM python:3.13-slim-trixie
RUN apt-get update && apt-get install -y --no-install-recommends chromium fonts-dejavu-core
RUN pip install --no-cache-dir playwright
