import type { Command } from '../command.ts';
import { accountCommands } from './account.ts';
import { benchCommands } from './bench.ts';
import { ca2aCommands } from './ca2a.ts';
import { cardExportCommands } from './card-export.ts';
import { clientCommands } from './client.ts';
import { demoCommands } from './demo.ts';
import { drillCommands } from './drill.ts';
import { gatewayCommands } from './gateway.ts';
import { operateCommands } from './operate.ts';
import { relayCommands } from './relay.ts';
import { storeCommands } from './store.ts';
import { testbedCommands } from './testbed.ts';
import { tokensCommands } from './tokens.ts';

export const commands: readonly Command[] = [
  ...demoCommands,
  ...gatewayCommands,
  ...accountCommands,
  ...storeCommands,
  ...relayCommands,
  ...operateCommands,
  ...clientCommands,
  ...cardExportCommands,
  ...tokensCommands,
  ...ca2aCommands,
  ...testbedCommands,
  ...benchCommands,
  ...drillCommands,
];
