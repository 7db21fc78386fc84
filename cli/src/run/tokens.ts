import { openBackgroundLink } from '@tacet/client/background';
import { addresses, parseVia } from '@tacet/client/session';
import { fetchFromIssuer, openWallet, readBalance } from '@tacet/client/tokens';
import { defaultDataDir, readAuthorities } from '@tacet/runtime/files';
import { duration, flag, integer } from '@tacet/runtime/settings';
import { parseAddress } from '@tacet/shared/directory';
import { TacetError } from '@tacet/shared/errors';
import { witnessingOf } from '@tacet/shared/tlog';
import { z } from 'zod';
import type { Invocation } from '../command.ts';
import { printable, printJson, table } from '../output.ts';
import { accountIn } from './account-file.ts';

/** Not strict, since `--config` may name the sidecar's file. */
const schema = z.object({
  count: integer(1, 8192).default(128),
  quotaShare: integer(1, 100).optional(),
  account: z.string().optional(),
  accountFile: z.string().optional(),
  issuer: z.string().optional(),
  via: addresses.optional(),
  witnesses: z.array(z.string()).optional(),
  profile: z.enum(['cover', 'interactive', 'auto']).default('auto'),
  epoch: duration('s', 1).optional(),
  directory: z.string().optional(),
  ca: z.string().optional(),
  insecureHttp: flag.default(false),
  data: z.string().min(1).default(defaultDataDir),
  dataKeyFile: z.string().min(1).optional(),
  json: flag.default(false),
});

export async function fetchTokens(invocation: Invocation): Promise<void> {
  const settings = await invocation.settings(schema);
  const { count, issuer, profile, directory, insecureHttp, data, dataKeyFile, accountFile, quotaShare } = settings;
  const address = parseAddress(invocation.args[0] ?? '');
  const { relay, gatewayKey } = address;
  const witnessing = witnessingOf([address], settings.witnesses);
  const account = accountFile ? accountIn(accountFile) : (process.env.TACET_ACCOUNT || settings.account)?.trim();
  const onWarning = (message: string): void => console.error(printable(message));
  const ca = settings.ca && readAuthorities(settings.ca);

  const hub = settings.via && parseVia(settings.via);
  const farEnd = hub
    ? {
        relays: hub.relays,
        gatewayKey: hub.key,
        hub: true,
        witnessing: witnessingOf(hub.addresses, settings.witnesses),
      }
    : { relays: [relay], gatewayKey, witnessing };
  const lane = await openBackgroundLink(
    { ...farEnd, profile, epochMs: settings.epoch, directory, ca, data, insecureHttp, onWarning },
    { account, quotaShare, dataKeyFile },
  );
  let link = lane;
  try {
    if (hub) link = await lane.through(gatewayKey, witnessing);
    if (link.directory.tokens === 'off') {
      console.error('This gateway takes no tokens, so there are none to draw.');
    } else if (issuer) {
      const secret = process.env.TACET_ISSUER_SECRET;
      await fetchFromIssuer(link.directory, { issuer, secret, data, dataKeyFile, gatewayKey, count, insecureHttp });
    } else if (account) {
      await link.wake();
      const wallet = await openWallet(link, {
        data,
        dataKeyFile,
        gatewayKey,
        account,
        quotaShare,
        oneShot: true,
        onWarning,
      });
      await wallet.refill(count).finally(() => wallet.close());
    } else {
      throw new TacetError('ACCOUNT_MISSING', "Set TACET_ACCOUNT to an account secret from the gateway's operator.");
    }
    await printBalance(gatewayKey, settings);
  } finally {
    await Promise.all([link.close(), lane.close()]);
  }
}

async function printBalance(
  gatewayKey: string,
  { data, dataKeyFile, json, count }: z.output<typeof schema>,
): Promise<void> {
  const balance = await readBalance({ data, dataKeyFile }, gatewayKey);
  const time = (ms: number): string => new Date(ms).toISOString().replace('.000', '');
  const rows = balance.map((line) => [line.scope, String(line.tokens), time(line.validFrom), time(line.validUntil)]);
  if (json) printJson(balance);
  else if (rows.length > 0) console.log(table([['SCOPE', 'TOKENS', 'FROM', 'UNTIL'], ...rows]));
  // Plain tokens and vouchers of one scope have a line each.
  const heldAt = (at: number, scope: string): number =>
    balance
      .filter((line) => line.scope === scope && line.validFrom <= at && at < line.validUntil)
      .reduce((sum, { tokens }) => sum + tokens, 0);
  if (balance.some(({ scope, validFrom }) => heldAt(validFrom, scope) < count)) {
    console.error(
      `Some lines hold fewer than ${count} tokens. Ask the operator to raise the quota, or check the scope.`,
    );
  }
}
