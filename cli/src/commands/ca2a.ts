import type { Command, Flag } from '../command.ts';
import { INSECURE_HTTP, JSON_OUTPUT, RPC, STATE, TRUSTED_WITNESS } from '../flags.ts';

const CHAIN_RULES: readonly Flag[] = [
  { spec: '--max-depth <n>', help: 'the deepest credential allowed; the root is 0 (default: 8)' },
  { spec: '--at-time <seconds>', help: "the Unix time for validity (default: a signed record's own, else now)" },
  { spec: '--trusted-root <key>', help: 'a key that may start a chain; repeatable', repeat: true },
  { spec: '--revocations <file>', help: 'a revocation list' },
];

const ANCHORS: readonly Flag[] = [
  {
    spec: '--anchor <file>',
    help: 'an anchor on an EVM chain: chain_id, contract and tx_hash; repeatable',
    repeat: true,
  },
  RPC,
  INSECURE_HTTP,
];

export const ca2aCommands: readonly Command[] = [
  {
    name: 'ca2a keygen',
    args: '<file>',
    summary: 'write a new key and print its public half',
    example: 'tacet ca2a keygen root.pem > root.pub',
    flags: [{ spec: '--show', help: 'print the public key of an existing file instead' }, JSON_OUTPUT],
    load: async () => (await import('../run/ca2a.ts')).keygen,
  },
  {
    name: 'ca2a issue',
    summary: 'grant capabilities to a key and print the chain',
    example: 'tacet ca2a issue --key root.pem --subject "$(cat agent.pub)" --scope read --scope write > chain.json',
    flags: [
      { spec: '--key <file>', help: "the issuer's private key" },
      { spec: '--subject <key>', help: 'the public key that receives the authority' },
      { spec: '--scope <capability>', help: 'a capability to grant; repeatable', repeat: true },
      { spec: '--parent <file>', help: "the issuer's own chain, to extend (default: start a new one)" },
      { spec: '--expires-in <duration>', help: 'such as 1h or 7d, or "never" (default: 30d)' },
      { spec: '--id <id>', help: "the credential's id (default: random)" },
    ],
    load: async () => (await import('../run/ca2a.ts')).issue,
  },
  {
    name: 'ca2a revoke',
    args: '<list>',
    summary: 'create a revocation list, or add a credential or key to one',
    example: 'tacet ca2a revoke revoked.json --credential chain.json',
    flags: [
      { spec: '--credential <file>', help: 'a chain whose last credential is to be revoked' },
      { spec: '--depth <n>', help: "revoke that chain's credential at this depth instead" },
      { spec: '--public-key <key>', help: 'revoke every credential from or to this key' },
      { spec: '--since <seconds>', help: 'the Unix time from which it counts as revoked (default: now)' },
    ],
    load: async () => (await import('../run/ca2a.ts')).revoke,
  },
  {
    name: 'records export',
    summary: "print the gateway's signed delegation records",
    example: 'tacet records export --data ./gateway > records.json',
    flags: [
      ...STATE,
      { spec: '--since <seconds>', help: 'only calls from this Unix time on' },
      { spec: '--before <seconds>', help: 'only calls before this Unix time' },
    ],
    load: async () => (await import('../run/records.ts')).exportAll,
  },
  {
    name: 'records checkpoint',
    summary: "print the record log's signed checkpoint",
    example: 'tacet records checkpoint --data ./gateway > checkpoint.txt',
    flags: [
      ...STATE,
      { spec: '--origin <origin>', help: 'of an earlier log, from `tacet log list` (default: the current one)' },
    ],
    load: async () => (await import('../run/records.ts')).checkpoint,
  },
  {
    name: 'verify-chain',
    summary: 'verify a delegation chain offline',
    example: 'tacet verify-chain --chain chain.json --trusted-root "$(cat root.pub)"',
    flags: [
      { spec: '--chain <file>', help: 'the chain' },
      ...CHAIN_RULES,
      { spec: '--public-keys <file>', help: 'delegation-chain-ref-v1: a JSON map from names to base64 keys' },
      { spec: '--require-signed', help: 'delegation-chain-ref-v1: demand a signature on every hop' },
      ...ANCHORS,
      { ...JSON_OUTPUT, help: 'put what was not checked in the JSON, not on stderr' },
    ],
    load: async () => (await import('../run/verify.ts')).verifyChainFile,
  },
  {
    name: 'verify-dag',
    summary: 'verify delegation records offline',
    example:
      'tacet verify-dag --dag b.json --dag c.json --trusted-root "$ROOT" --trusted-signer "$B" --trusted-signer "$C"',
    flags: [
      { spec: '--dag <file>', help: "records; repeatable, for several operators' exports", repeat: true },
      { spec: '--chain <file>', help: 'a chain to cross-check the records with; repeatable', repeat: true },
      ...CHAIN_RULES,
      {
        spec: '--trusted-signer <key>',
        help: 'KEY or KEY=AGENT_KEY, which may sign records; repeatable',
        repeat: true,
      },
      { spec: '--require-signed', help: 'refuse unsigned records (implied by --trusted-signer)' },
      {
        spec: '--checkpoint <file>',
        help: "a record log's checkpoint: prove that nothing it covers is missing or changed; repeatable",
        repeat: true,
      },
      { spec: '--since <seconds>', help: 'with --checkpoint: the export is a part, made with this --since' },
      { spec: '--before <seconds>', help: 'with --checkpoint: the export is a part, made with this --before' },
      TRUSTED_WITNESS,
      { spec: '--timestamp <file>', help: 'an RFC 3161 reply on a checkpoint; repeatable', repeat: true },
      { spec: '--tsa-ca <file>', help: 'the PEM roots to trust for time stamps' },
      ...ANCHORS,
      { spec: '--tree', help: 'draw the calls for a person, in place of JSON' },
      { spec: '--names <file>', help: "draw them with agents' names, from YAML or JSON with NAME: [KEY, KEY]" },
      { ...JSON_OUTPUT, help: 'put what was not checked in the JSON, not on stderr' },
    ],
    load: async () => (await import('../run/verify.ts')).verifyDagFiles,
  },
];
