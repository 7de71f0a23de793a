package proxy

func connLimit() int { return maxConns }
