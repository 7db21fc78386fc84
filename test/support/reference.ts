/** Writes the references for commands and configuration from the declarations and the schemas. */
import type { Command } from '../../cli/src/command.ts';

export const CONFIGURED = ['gateway', 'relay', 'hub', 'endpoint', 'proxy'];

const GENERATED = '<!-- Generated. Change the source, then run: npx vitest run test/surface.test.ts -u -->';

/** Attestation's keys, which have a section of their own, and an agent's copy of keys that are listed already. */
const ELSEWHERE = /(Attestation|attester|NAME\.delegation|^gateway)\./;

const NOTES = {
  relay: ` \`gateway\` takes the keys of \`gateways.NAME\`. A key that stands both there and at the top level holds for every gateway that does not set its own.`,
  proxy: ` An agent's \`delegation\` takes the keys of the top-level one.`,
};

const cell = (text: string) => text.replaceAll('|', '\\|').replaceAll('\n', ' ');
const table = (...rows: string[][]) =>
  [rows[0], rows[0].map(() => '---'), ...rows.slice(1)].map((row) => `| ${row.map(cell).join(' | ')} |`).join('\n');

export function commandReference(commands: readonly Command[]) {
  const index = commands.map(({ name, summary }) => [`[\`${name}\`](#tacet-${name.replaceAll(' ', '-')})`, summary]);
  const sections = commands.map(({ name, args, summary, example, flags }) =>
    [
      `## tacet ${name}`,
      `\`${['tacet', name, args].filter(Boolean).join(' ')}\`: ${summary}.`,
      `Example: \`${example}\``,
      ...(flags.length ? [table(['flag', 'meaning'], ...flags.map(({ spec, help }) => [`\`${spec}\``, help]))] : []),
    ].join('\n\n'),
  );
  return `${GENERATED}

# Commands

Results go to standard output and all else to standard error. [errors.md](errors.md#exit-codes) lists the exit codes.

Every flag has a variable: \`TACET_RELAY_URL\` stands for \`--relay-url\`, and \`TACET_RUNS=false\` for \`--no-runs\`. The values of
a repeatable flag are separated by white space. Flags win over variables, and variables over the
[\`--config\` file](configuration.md). A variable that is empty, or is a flag's but for a typing slip, is an error.
Quote an address, since it holds \`#\` and \`&\`.

${table(['command', 'what it does'], ...index)}

${sections.join('\n\n')}
`;
}

/** A schema and, if it is a choice, each of its forms. */
const forms = (node) => [node, ...(node.anyOf ?? node.oneOf ?? []).flatMap(forms)];

/** Every key below a JSON Schema. `NAME` stands for a name of the user's choosing, and `[]` for an item of a list. */
export function keysOf(node, path = '') {
  const keys = forms(node).flatMap((form) => [
    ...Object.entries<any>(form.properties ?? {}).flatMap(([name, inner]) => {
      const key = path ? `${path}.${name}` : name;
      return [{ key, node: inner, required: form.required?.includes(name) }, ...keysOf(inner, key)];
    }),
    ...(form.additionalProperties ? keysOf(form.additionalProperties, `${path}.NAME`) : []),
    ...(form.items ? keysOf(form.items, `${path}[]`) : []),
  ]);
  // The forms of a choice may share a key, each with its own constant.
  return keys
    .filter(({ key }, index) => key !== '$schema' && keys.findIndex((other) => other.key === key) === index)
    .map((first) => ({
      ...first,
      nodes: keys.filter(({ key }) => key === first.key).flatMap((k) => k.nodes ?? k.node),
    }));
}

function typeOf(nodes) {
  const all = nodes.flatMap(forms).flatMap((form) => [form.type].flat().map((type) => ({ ...form, type })));
  const has = (type) => all.some((form) => form.type === type);
  if (all.some(({ pattern }) => pattern?.includes('ms|s|m|h|d'))) return 'duration';
  if (has('boolean')) return 'boolean';
  const names = all.flatMap((form) => {
    const constants = form.enum ?? (form.const === undefined ? undefined : [form.const]);
    if (constants) return constants.map((value) => `\`${value}\``);
    if (form.type === 'string') return has('number') ? [] : 'text';
    return { array: 'list', object: 'map', number: 'number', integer: 'number' }[form.type] ?? [];
  });
  return [...new Set(names)].join(', ');
}

function defaultOf({ node, required }) {
  if (required) return 'required';
  const text = typeof node.default === 'string' ? node.default : JSON.stringify(node.default);
  return !text || text === '{}' || text === '[]' ? '' : `\`${text}\``;
}

const keyTable = (keys) =>
  table(
    ['key', 'value', 'default', 'meaning'],
    ...keys.map((entry) => [
      `\`${entry.key}\``,
      typeOf(entry.nodes),
      defaultOf(entry),
      entry.nodes.flatMap(forms).find(({ description }) => description)?.description ?? '',
    ]),
  );

function attestationReference(gateway: object) {
  const under = (name: string) => keysOf(gateway).find(({ key }) => key === `agents.NAME.ca2a.${name}`).node;
  const attesters = forms(under('attester')).flatMap((form) => {
    const keys = form.properties ? keysOf(form).filter(({ key }) => key !== 'platform') : [];
    return keys.length ? `With \`platform: ${form.properties.platform.const}\`:\n\n${keyTable(keys)}` : [];
  });
  return `## Attestation

An \`attester\` says how one side proves what it runs. Its \`platform\` is \`software-only\` unless set, which gives no evidence.
A key that takes a list also takes one value. Certificates and collateral are read again for each offer.

${attesters.join('\n\n')}

\`callerAttestation\` and \`calleeAttestation\` say what the other side must prove. Digests are hex, with or without \`sha256:\` or \`sha384:\`.
[The specification](../specs/ca2a.md#appraisal) has the rules.

${keyTable(keysOf(under('callerAttestation')))}`;
}

const RELOADING = `## Reloading

On SIGHUP a server reads its \`--config\` file again, with the files that it names, and applies everything or nothing. Open calls end
under the settings that they began with, and lanes keep their schedule. Flags and variables stay as they were at the start, and still
win over the file. In a fleet, signal every node. SIGUSR1 and SIGUSR2 are logged and ignored.

| server | changes | needs a restart |
|---|---|---|
| gateway | \`endpoints\`; \`agents\`, with their headers, cards, keys, authorities and \`ca2a\` policies; \`scopes\`, though a new one waits for its keys; \`relaySecretFile\`, \`auditSecretFile\`, \`binding\`, \`drainTimeout\`, \`logLevel\` | all else, such as the listeners, the store, cells, key periods and \`oidc\` |
| hub | \`gateways\`, with their secrets, certificates and rates; \`relaySecretFile\`, \`logLevel\` | all else |
| endpoint | \`agent\`, with all that a gateway's has; \`gatewaySecretFile\`, \`auditSecretFile\`, \`binding\`, \`logLevel\` | all else |
| relay | all but the next column | \`host\`, \`port\`, \`workers\` and the telemetry keys |
| sidecar | \`address\` and \`agents\`; accounts, \`delegation\`, \`cardKeys\`, \`forwardHeaders\`, \`urlParts\`, \`keepMessageIds\`, \`binding\`, \`legacyCard\`, an agent's own \`bulk\`; the secret, \`publicUrl\`, \`allowHosts\`, \`allowOrigins\` | all else, such as whatever shapes a running lane: its relays, \`via\`, \`profile\`, \`rate\` and \`ca\` |

Every server can change its certificate. Turning TLS, \`relayCa\` or a sidecar's secret on or off needs a restart. So does
adding or removing a sidecar's agent while it has \`--grpc-port\`, since each agent has a port.

A relay gives the runs and tunnels of a changed or removed gateway \`drainTimeout\` to finish. Clients resume those that it cuts.

A secret that is removed from \`relaySecretFile\` opens nothing more. A trunk that was opened with it is asked to leave, and cut after 10 s.
The same goes for connections that were let in under an earlier \`relayCa\`.

## Certificates

Servers look at these files each second, and need no signal:

| server | files |
|---|---|
| all | \`tlsCert\`, \`tlsKey\` |
| gateway, hub | \`relayCa\` |
| relay, hub | each gateway's \`clientCert\`, \`clientKey\` and \`ca\` |

Once the files have changed and then rested for a second, new connections get the new certificate. Symbolic links are followed,
so certbot's renewals and Kubernetes' Secrets work as they are, though not a Secret that is mounted by \`subPath\`. The key and the
certificate may be replaced in either order. If they do not fit for five seconds, the log says why, and the earlier pair stays.
A renewal reads no other file, so it never applies a configuration that you are still editing.

Without a \`ca\` setting, every outgoing TLS connection trusts the system's authorities, those built into Node.js, and those in
\`NODE_EXTRA_CA_CERTS\`. They are read once in each process. \`ca\` replaces all three.

| system | its authorities |
|---|---|
| Linux, BSD | the distribution's bundle, as \`update-ca-certificates\` or \`update-ca-trust\` writes it |
| macOS, Windows | the keychain or the certificate store, on Node.js 22.15 and later |
| any | \`SSL_CERT_FILE\` in place of the bundle, and the files in \`SSL_CERT_DIR\` |`;

export function configurationReference(schemas: Record<string, object>) {
  const sections = Object.entries(schemas).map(([command, schema]) => {
    const listed = keysOf(schema).filter(({ key }) => !ELSEWHERE.test(key));
    const head = `## tacet ${command}\n\nJSON Schema: [schema/${command}.json](schema/${command}.json).`;
    return `${head}${NOTES[command] ?? ''}\n\n${keyTable(listed)}`;
  });
  return `${GENERATED}

# Configuration

\`--config FILE\` takes YAML or JSON in UTF-8, for a [gateway](#tacet-gateway), a [relay](#tacet-relay), a [hub](#tacet-hub), an [endpoint](#tacet-endpoint) or a
[sidecar](#tacet-proxy). A gateway's file also serves the commands that act on its store, and a sidecar's serves \`send\`,
\`card\`, \`agents\`, \`task\` and \`status\`. \`tacet check --config FILE\` validates one, and a server [reloads](#reloading) its own on SIGHUP.

- [Flags and variables](commands.md) win over the file. An unknown key, an empty value and an empty file are errors.
- \`--agent\` and \`--gateway\` change the URL of the file's entry of that name, and leave its other keys in force. A hub's \`--gateway\` adds to the file's list.
- What could be read in two ways is refused with its line: \`$NAME\`, \`20.000\`, curly quotes. A file for a secret holds that alone.
- Paths are relative to the working folder, not to the file. Neither \`~\` nor a variable is expanded.
- YAML anchors and \`<<\` merges work. Tags such as \`!env\` do not.
- Write a duration with its unit: \`250ms\`, \`30s\`, \`5m\`, \`6h\`, \`7d\`. A bare number is milliseconds for \`tick\` and \`hold\`, days for
  \`recordRetention\`, and otherwise seconds. A multiple of 5,000 looks like milliseconds, and needs its unit.
- \`NAME\` is a name of your choosing, and \`[]\` an item of a list. "Required" holds only where the enclosing key is given.
- [Attestation](#attestation) has the keys under \`attester\`, \`callerAttestation\` and \`calleeAttestation\`.
- For completion in an editor, set \`$schema\` to the path of the JSON Schema.

${[...sections, attestationReference(schemas.gateway), RELOADING].join('\n\n')}
`;
}
