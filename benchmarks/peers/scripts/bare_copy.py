from common import finish

finish(True)
