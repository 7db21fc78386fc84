import type { Gap } from '@tacet/ca2a/audit';
import { ChainRefVerifier } from '@tacet/ca2a/chain-ref';
import { parseChain, verifyChain } from '@tacet/ca2a/credentials';
import { parseAs, readJsonFile } from '@tacet/ca2a/encoding';
import { TacetError } from '@tacet/shared/errors';
import { z } from 'zod';
import type { Run } from '../command.ts';
import { ExitCode } from '../exit-codes.ts';
import { chainRules, printLine, printVerified, reportingFaults, rulesShape } from './verdict.ts';

const schema = z.strictObject({ ...rulesShape, chain: z.string(), publicKeys: z.string().optional() });
type Flags = z.output<typeof schema>;

export const verifyChainFile: Run = async ({ settings }) => {
  const flags = await settings(schema);
  return reportingFaults(() => {
    const document = readJsonFile(flags.chain, 'INVALID_CREDENTIAL');
    const members = Object.keys(Object(document));
    const isChainRef = members.includes('chain_artifact') && !members.includes('chain');
    return isChainRef ? verifyChainRef(document, flags) : verifyCredentials(document, flags);
  });
};

function verifyCredentials(document: unknown, flags: Flags): number {
  if (flags.publicKeys) throw new TacetError('CONFIG_ERROR', '--public-keys is for delegation-chain-ref-v1 only.');
  const rules = chainRules(flags);
  const chain = parseChain(document);
  const { scope } = verifyChain(chain, rules);
  const gaps: Gap[] = [];
  if (!rules.trustedRoots) gaps.push('trusted_root');
  if (!rules.revocations) gaps.push('revocation');
  printVerified({ hops: chain.length, leaf_scope: scope }, [...gaps, 'holder'], flags.json ?? false);
  return 0;
}

function verifyChainRef(document: unknown, flags: Flags): number {
  const { publicKeys: file, requireSigned, trustedRoot: trustedRoots, atTime } = flags;
  if (flags.revocations !== undefined || flags.maxDepth !== undefined) {
    throw new TacetError('CONFIG_ERROR', '--revocations and --max-depth do not apply to delegation-chain-ref-v1.');
  }
  const publicKeys =
    file === undefined
      ? undefined
      : parseAs(z.record(z.string(), z.base64()), readJsonFile(file, 'CONFIG_ERROR'), 'CONFIG_ERROR', file);
  const verifier = new ChainRefVerifier({ publicKeys, requireSigned, trustedRoots, atTime });
  const { verified, failures, notChecked } = verifier.verify(document);
  const fault = { code: failures[0], error: `The chain fails: ${failures.join(', ')}.`, failures };
  // One run knows nothing of the chains that earlier runs accepted.
  printLine({ verified, ...(!verified && fault), not_checked: [...notChecked, 'replay'] });
  return verified ? 0 : ExitCode.failed;
}
