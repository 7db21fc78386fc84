/** The commands of the transparency logs, for operators and for those who watch them. */
import type { Command } from '../command.ts';
import { INSECURE_HTTP, JSON_OUTPUT, RPC, STATE, TRUSTED_WITNESS } from '../flags.ts';

export const logCommands: readonly Command[] = [
  {
    name: 'log list',
    summary: "list a server's transparency logs, with the keys that witnesses add",
    example: 'tacet log list --data ./gateway',
    flags: [...STATE, JSON_OUTPUT],
    load: async () => (await import('../run/log.ts')).list,
  },
  {
    name: 'log monitor',
    args: '<url|dir>',
    summary: 'read a published log; report forks, double keys and retirements',
    example: 'tacet log monitor https://logs.acme.example/keys --state acme-keys.checkpoint',
    flags: [
      { spec: '--state <file>', help: "the last run's checkpoint, which the log must extend; replaced if it does" },
      { spec: '--checkpoint <file>', help: 'a checkpoint that someone else was shown; repeatable', repeat: true },
      TRUSTED_WITNESS,
      INSECURE_HTTP,
      JSON_OUTPUT,
    ],
    load: async () => (await import('../run/log.ts')).monitor,
  },
  {
    name: 'log stamp',
    args: '<checkpoint>',
    summary: 'have an RFC 3161 authority stamp a checkpoint',
    example: 'tacet log stamp checkpoint.txt --tsa https://tsa.example/ --out checkpoint.tsr',
    flags: [
      { spec: '--tsa <url>', help: "the authority's URL; plain HTTP will do, since the reply is signed" },
      { spec: '--out <file>', help: 'where to save its reply (default: the checkpoint file, with .tsr added)' },
    ],
    load: async () => (await import('../run/anchors.ts')).stamp,
  },
  {
    name: 'log anchor',
    args: '<checkpoint>',
    summary: 'anchor a checkpoint on an EVM chain, and print the anchor',
    example: 'tacet log anchor checkpoint.txt --rpc http://127.0.0.1:8545 --from "$ACCOUNT" > anchor.json',
    flags: [
      { ...RPC, help: 'the JSON-RPC URL of a node or signer that holds the key of --from' },
      { spec: '--from <address>', help: 'the account that pays' },
      { spec: '--contract <address>', help: "one with anchor(bytes32) (default: argentum's AnchorRegistry)" },
      INSECURE_HTTP,
    ],
    load: async () => (await import('../run/anchors.ts')).anchor,
  },
];
