# From the repository's root: docker build -f infra/Dockerfile -t tacet .
ARG NODE_IMAGE=node:22-bookworm-slim

FROM ${NODE_IMAGE} AS build
WORKDIR /src
COPY . .
# The first install builds. The second must not try to, since it leaves the build's tools out.
RUN npm ci && npm ci --omit=dev --workspaces=false --ignore-scripts

FROM ${NODE_IMAGE}
ENV NODE_ENV=production TACET_DATA=/var/lib/tacet TACET_METRICS_PORT=9464
WORKDIR /opt/tacet
COPY --from=build /src/package.json ./
COPY --from=build /src/node_modules node_modules
COPY --from=build /src/dist dist
RUN chmod +x dist/cli/src/main.js \
    && ln -s /opt/tacet/dist/cli/src/main.js /usr/local/bin/tacet \
    && install -d -o 1000 -g 1000 -m 700 /var/lib/tacet
USER 1000:1000
HEALTHCHECK CMD ["node", "-e", "fetch(`http://127.0.0.1:${process.env.TACET_METRICS_PORT}/healthz`).then((r) => process.exit(r.ok ? 0 : 1))"]
ENTRYPOINT ["tacet"]
CMD ["--help"]
