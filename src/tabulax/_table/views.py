from tabulax._table.chain import Chain


def settled(chain: Chain) -> Chain:
    return chain
