/** Writes the references for commands and configuration from the declarations and the schemas. */
import type { Command } from '../../cli/src/command.ts';

export const CONFIGURED = ['gateway', 'relay', 'hub', 'endpoint', 'proxy'];

const GENERATED = '<!-- Generated. Change the source, then run: npx vitest run test/surface.test.ts -u -->';

/** Keys that docs/attestation.md explains, and an agent's copy of keys that are listed already. */
const ELSEWHERE = /(Attestation|attester|NAME\.delegation|^gateway)\./;

const NOTES = {
  relay: ` \`gateway\` takes the keys of \`gateways.NAME\`. [relay.md](relay.md#many-gateways) gives the defaults that are blank here.`,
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

export function configurationReference(schemas: Record<string, object>) {
  const sections = Object.entries(schemas).map(([command, schema]) => {
    const listed = keysOf(schema).filter(({ key }) => !ELSEWHERE.test(key));
    const rows = listed.map((entry) => [
      `\`${entry.key}\``,
      typeOf(entry.nodes),
      defaultOf(entry),
      entry.nodes.flatMap(forms).find(({ description }) => description)?.description ?? '',
    ]);
    const head = `## tacet ${command}\n\nJSON Schema: [schema/${command}.json](schema/${command}.json).`;
    return `${head}${NOTES[command] ?? ''}\n\n${table(['key', 'value', 'default', 'meaning'], ...rows)}`;
  });
  return `${GENERATED}

# Configuration

\`--config FILE\` takes YAML or JSON in UTF-8, for a [gateway](#tacet-gateway), a [relay](#tacet-relay), a [hub](#tacet-hub), an [endpoint](#tacet-endpoint) or a
[sidecar](#tacet-proxy). A gateway's file also serves the commands that act on its store, and a sidecar's serves \`send\`,
\`card\`, \`agents\`, \`task\` and \`status\`. \`tacet check --config FILE\` validates one.

- [Flags and variables](commands.md) win over the file. An unknown key, an empty value and an empty file are errors.
- \`--agent\` and \`--gateway\` change the URL of the file's entry of that name, and leave its other keys in force. A hub's \`--gateway\` adds to the file's list.
- What could be read in two ways is refused with its line: \`$NAME\`, \`20.000\`, curly quotes. A file for a secret holds that alone.
- Paths are relative to the working folder, not to the file. Neither \`~\` nor a variable is expanded.
- YAML anchors and \`<<\` merges work. Tags such as \`!env\` do not.
- Write a duration with its unit: \`250ms\`, \`30s\`, \`5m\`, \`6h\`, \`7d\`. A bare number is milliseconds for \`tick\`, days for
  \`recordRetention\`, and otherwise seconds. A multiple of 5,000 looks like milliseconds, and needs its unit.
- \`NAME\` is a name of your choosing, and \`[]\` an item of a list. "Required" holds only where the enclosing key is given.
- [attestation.md](attestation.md) has the keys under \`attester\`, \`callerAttestation\` and \`calleeAttestation\`.
- For completion in an editor, set \`$schema\` to the path of the JSON Schema.

${sections.join('\n\n')}
`;
}
