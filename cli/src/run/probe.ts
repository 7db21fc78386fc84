import { probe as probeDeployment } from '@tacet/client/probe';
import { readAuthorities } from '@tacet/runtime/files';
import { flag } from '@tacet/runtime/settings';
import { parseAddress } from '@tacet/shared/directory';
import { z } from 'zod';
import type { Run } from '../command.ts';
import { report } from './findings.ts';

const schema = z.object({
  ca: z.string().optional(),
  directory: z.string().optional(),
  insecureHttp: flag.default(false),
  json: flag.default(false),
});

export const probe: Run = async (invocation) => {
  const { ca, json, ...options } = await invocation.settings(schema);
  const { relay, gatewayKey } = parseAddress(invocation.args[0] ?? '');
  return report(
    await probeDeployment({ ...options, relays: [relay], gatewayKey, ca: ca && readAuthorities(ca) }),
    json,
  );
};
