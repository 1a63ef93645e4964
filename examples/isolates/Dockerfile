FROM node:22-trixie-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl
RUN npm install --global deno workerd && npm cache clean --force
